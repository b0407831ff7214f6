"""A capture from start to end. campaign.py runs it, on batches that acquirer.py gets."""
