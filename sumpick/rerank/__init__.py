"""Re-ranking by expected ROUGE, from the light model's term probabilities and the pool's term statistics."""
