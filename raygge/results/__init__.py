"""What has happened: runs, and the folder that stores them. No torch, Ray or MLflow is loaded."""
