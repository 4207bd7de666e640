permit (principal in Role::"admin", action, resource);
