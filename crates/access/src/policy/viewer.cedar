permit (principal in Role::"viewer", action == Action::"Describe", resource);
