"""Linear and bilinear state-space models: [x'; y - y₀] = Γ z + ω, z = [x; ũ ⊗ x; ũ], ũ = u - u₀."""
