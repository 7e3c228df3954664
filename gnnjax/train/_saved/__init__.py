"""A trained model, the folder that it is saved in, and tables of its predictions.

predictor    `Predictor`: a recipe, a fitted preprocessor and variables, applied and saved
predictions  its results, under the user's own ids and class names
folder       the files of a saved run, and upgrades of older formats
tables       writing CSV, Parquet and Excel files
"""
