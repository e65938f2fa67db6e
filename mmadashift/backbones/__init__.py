"""Stock backbones with a choice of activation at each site."""
