"""What the runtime owes to the libraries whose arrays it takes."""
