"""Terms such as poly() and scale(), whose columns depend on constants learnt from each group's values."""
