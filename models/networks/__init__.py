"""GAT, ResGAT, the MLP and recurrent networks, and their trainer."""
