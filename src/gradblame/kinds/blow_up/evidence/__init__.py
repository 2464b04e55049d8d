"""What is measured for blow-up."""
