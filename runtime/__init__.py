"""What any long job needs: its settings, threads, progress, and output that appears whole."""
