"""Bundles from the checkpoints of ComboGAN, CycleGAN, pix2pix, CUT and ASP."""
