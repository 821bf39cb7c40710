"""The classes of models. Everything above knows one only through `interface.ModelClass`."""
