"""The console. Its pages only read, through the API's own route functions; its forms post to the API."""
