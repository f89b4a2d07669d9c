"""Forecasting from a table. Each module imports only those above it in this list.

formats       SQL that parses a cell as a number or a date
columns       the cells as text in DuckDB, and what a column's first cells look like
files         a CSV or Parquet file -> columns
numbers       a column -> numbers, with NaN for missing values
calendar      times -> their frequency, closures and gaps
roles         which column is the time, and which are inputs
times         the time's column -> times, and the rows' order
rows          all of the above: a file -> series in the order of time
split         which rows are for training, validation and the test
scales        the columns' statistics, which a checkpoint stores
windows       rows -> batches
forecasts     a model's outputs -> a table of forecasts
task          `Table`, whose fields the others read as `options`
"""
