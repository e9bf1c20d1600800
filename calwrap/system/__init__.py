"""The process and its surroundings: files, notices, and the other ranks of a distributed job."""
