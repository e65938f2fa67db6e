"""The places where our layers sit: how a layer gets there, is saved, loaded and matched."""
