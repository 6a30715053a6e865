"""From expressions to machine code, and its store on disk."""
