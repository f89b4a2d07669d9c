"""Running a model on a task: its loss, its scores and its predictions."""
