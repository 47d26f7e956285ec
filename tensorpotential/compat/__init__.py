"""The logic behind upstream GRACE's classes and functions, which users' scripts import."""
