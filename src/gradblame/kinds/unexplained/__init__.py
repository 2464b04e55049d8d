"""unexplained: an autograd error whose cause no other rule found."""
