"""Detection, on mmdet."""
