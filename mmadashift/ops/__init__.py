"""Tensor functions behind the activation layers. They import nothing from OpenMMLab."""
