"""The masked ciphers. Each generates its sources, from the files in ../templates."""
