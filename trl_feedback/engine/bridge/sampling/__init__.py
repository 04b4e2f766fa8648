"""The policy in training, through TRL's generators and loops."""
