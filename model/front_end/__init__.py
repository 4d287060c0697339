"""From an image to HVA's drive: V1, view matching and scale estimation."""
