"""The daemon: a bench's queue of campaigns, with an API and a page. See docs/guides/daemon.md."""
