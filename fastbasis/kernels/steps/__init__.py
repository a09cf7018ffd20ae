"""Steps that fill slots of a tile: functions of the inputs, and arithmetic on them."""
