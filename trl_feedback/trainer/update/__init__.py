"""Trees in, gradient out: which rows go in which pass, and what each pass computes."""
