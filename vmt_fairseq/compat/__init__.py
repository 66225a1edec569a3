"""Every patch that Fairseq 0.12 needs on current Python and torch, each with its upstream bug."""
