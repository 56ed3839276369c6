"""What changes IR. `ir/pipeline.py` lists the passes that every kernel goes through."""
