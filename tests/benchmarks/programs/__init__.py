"""What runs in other processes. These import each other by bare name, as scripts do."""
