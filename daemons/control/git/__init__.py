"""What control keeps for the git broker: hosts, bindings, grants, the gate's rules and held pushes."""
