"""Semantic segmentation, on mmseg, with the KITTI-Materials head, loss and metric."""
