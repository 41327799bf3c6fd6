"""What pathologists say: notes on jobs, and blinded rating studies."""
