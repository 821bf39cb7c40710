"""How posteriors are held, and what is read from them: predictions, draws and leave-one-out."""
