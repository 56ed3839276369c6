"""Attention that never stores its scores, after FlashAttention (Dao and others, 2022 to 2024)."""
