"""What a model needs to be used at work: intervals, reasons, serving and anomalies."""
