"""Package registries holding real packages. Each layer has one folder of static files per host name."""
