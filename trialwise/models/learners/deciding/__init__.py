"""Decisions with no learning."""

MODELS = {
    "prospect": "learners.deciding.prospect:Prospect",
    "discounting": "learners.deciding.discounting:Discounting",
    "psychometric": "learners.deciding.psychometric:Psychometric",
}
TASKS = {
    "gambles": "learners.deciding.prospect:gambles",
    "delays": "learners.deciding.discounting:delays",
    "psychometric": "learners.deciding.psychometric:psychometric",
}
