"""A graph as native steps in one arena, which one call replays."""
