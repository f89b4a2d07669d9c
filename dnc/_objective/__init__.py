"""What training and scoring share: a packed batch, a task's feedback, and the loss."""
