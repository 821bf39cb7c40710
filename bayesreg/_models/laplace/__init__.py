"""The method for any other likelihood: Newton steps, and then importance sampling."""
