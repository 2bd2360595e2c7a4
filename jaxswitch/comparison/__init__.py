"""Which kind of switching does a sample support?"""
