"""Prediction error: Levenberg-Marquardt on the predictor form."""
