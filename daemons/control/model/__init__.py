"""What control keeps for the model proxy."""
