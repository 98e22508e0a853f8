"""How long a step would take on hardware that isn't here, from its datasheet or its measured ceilings."""
