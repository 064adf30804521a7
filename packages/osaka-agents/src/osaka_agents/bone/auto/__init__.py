"""The forecasts of `bone-auto`: a mixture of experts on a series' own past and on its inputs."""
