"""The cell kernel: scatter ∘ integrate ∘ point function ∘ evaluate ∘ gather."""
