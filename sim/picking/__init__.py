"""The pick task: a gripper, a table and a part, with contacts."""
