"""`vmt train`: plan a run, execute it with Fairseq, and write a model directory."""
