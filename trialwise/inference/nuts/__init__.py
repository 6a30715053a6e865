"""The No-U-Turn sampler, its repairs, and jumps between modes."""
