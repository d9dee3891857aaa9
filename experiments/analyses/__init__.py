"""The papers' analyses of sentence position and content overlap, for run directories and predictions files."""
