"""The plan, drawn as text, HTML, Mermaid and a widget."""
