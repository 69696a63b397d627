"""The gradient-weighted physics-informed network (gws-PINN)."""
